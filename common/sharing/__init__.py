"""How projects share a cloud: the types of quotas, of the queue and of usage."""
