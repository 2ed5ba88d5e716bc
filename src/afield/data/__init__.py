"""Tables, image folders and hub sets in; tables out."""
