"""Check built wheels and publish them as a release. Start reading at `publish.release`."""
