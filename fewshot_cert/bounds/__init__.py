"""Statistics and radii: arrays in, arrays out, all in float64."""
