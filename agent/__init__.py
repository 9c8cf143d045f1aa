"""The agent: it makes claims on its nodes, runs their guests through a driver, and reports both."""
