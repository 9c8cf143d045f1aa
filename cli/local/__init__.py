"""Commands that run services, or open the database, in their own process."""
