"""The conductor: it stores what users ask for, and drives each request to its end."""
