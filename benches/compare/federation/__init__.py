"""Measures federations of sites. Run each module under `unshare --map-root-user --net`."""
