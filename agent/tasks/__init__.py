"""Carrying out the orders that the tracker has accepted."""
