"""The checks behind `roost doctor` and `roost upgrade check`. None of them changes anything."""
