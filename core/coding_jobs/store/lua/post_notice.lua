-- Stores a notice that no job's transition makes. Safe to repeat.
post_notice(ARGV[1])
