-- All money is in millionths of a dollar.
PRAGMA journal_mode = WAL;

CREATE TABLE IF NOT EXISTS orgs (name TEXT PRIMARY KEY, plan TEXT NOT NULL, signed_up INT NOT NULL);
INSERT OR IGNORE INTO orgs VALUES
    ('initech', 'free', unixepoch('2025-01-31 09:00')),
    ('acme', 'scale', unixepoch('2024-06-15')),
    ('globex', 'growth', unixepoch('2025-03-01')),
    ('umbrella', 'prepaid', unixepoch('2025-03-01'));

CREATE TABLE IF NOT EXISTS top_ups (payment TEXT PRIMARY KEY, org TEXT NOT NULL, amount INT NOT NULL);

-- The books. `time` is in whole seconds, as the turn of a month is.
CREATE TABLE IF NOT EXISTS events (
    id TEXT PRIMARY KEY, org TEXT NOT NULL, time INT NOT NULL,
    tokens INT NOT NULL, spend INT NOT NULL, credits INT NOT NULL
);
CREATE INDEX IF NOT EXISTS events_by_time ON events (org, time);

-- The queue. A job is delivered whenever it is `due`, which is null once a worker has acknowledged it.
CREATE TABLE IF NOT EXISTS jobs (
    id TEXT PRIMARY KEY, org TEXT NOT NULL, job TEXT NOT NULL, due INT, reply TEXT, tokens INT
);
CREATE INDEX IF NOT EXISTS jobs_by_due ON jobs (due);
