"""Running many chains on the devices, a chunk of cycles at a time."""
