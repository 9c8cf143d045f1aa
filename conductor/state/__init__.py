"""What the conductor stores: instances, their events, and flavors."""
