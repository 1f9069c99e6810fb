"""The steps that a call passes through, one policy a file. `trunkline.gateway` has their order."""
