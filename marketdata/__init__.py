"""Market data: public books, and the full and conflated feeds made from them. Internal."""
