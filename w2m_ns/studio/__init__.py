"""W2M inside nerfstudio. Every config.yml names classes here by their module path, so those paths never change."""
