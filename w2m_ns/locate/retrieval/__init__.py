"""Which of many scenes a picture or a file may show, in milliseconds a scene."""
