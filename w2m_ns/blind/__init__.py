"""The paper's mark, which is trained into a scene and read without the original."""
