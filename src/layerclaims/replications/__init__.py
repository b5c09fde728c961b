"""What serves one published source. These use the library; nothing in it imports them."""
