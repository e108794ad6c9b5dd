"""The pods that are not bound yet: one record for each, their holds, and waking them."""
