"""The spool, the fold and the database. Import the module you need: this one stays empty."""
