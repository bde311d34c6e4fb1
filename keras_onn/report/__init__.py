"""What people read: the table, the HTML report and pictures."""
