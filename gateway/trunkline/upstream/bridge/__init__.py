"""What a server sends of its own accord, and its translation between protocol eras."""
