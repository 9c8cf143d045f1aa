"""What an agent does with its driver's trash."""
