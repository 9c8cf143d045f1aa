"""`roost capacity`: how many more of a shape can be placed, and what runs out first."""
