"""The one way from a scene to checked copies and their record, for both front ends."""
