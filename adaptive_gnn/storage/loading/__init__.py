"""The inside of BlockLoader. It is imported when the first loader is made."""
