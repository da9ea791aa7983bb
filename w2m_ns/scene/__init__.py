"""Stage one: fitting a Scaffold-GS scene to photos."""
