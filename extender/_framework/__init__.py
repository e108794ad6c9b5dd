"""The plugin API, the policy, and the rules built from the two."""
