"""Each turns the calls of one library into those of the device."""

import gpulab  # first, since it imports the front ends and they import it
