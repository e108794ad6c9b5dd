"""The plan: the policy that all replicas enforce, and where it comes from."""
