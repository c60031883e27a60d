"""Each turns the calls of one library into those of the device."""
