"""A strong model teaches a cheap one: when the student's draft may stand, and what that saves."""
