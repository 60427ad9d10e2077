"""Images and arrays to model inputs."""
