"""W2M: watermarks for 3D Gaussian splats. `w2m_ns.api` is the public face; CONTRIBUTING.md has the map."""
