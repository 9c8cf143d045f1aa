"""Changes to claims: reservations, agents' reports and Resource View allocations. Start at `lifecycle`."""
