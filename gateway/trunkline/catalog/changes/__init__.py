"""Changes to what servers say of their tools: noticed, recorded and, with `pin`, withheld."""
