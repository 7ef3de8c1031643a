-- Times are milliseconds since 1970.

-- `body` is the record; the columns beside it are copies for filtering.
CREATE TABLE audit (
    seq INTEGER PRIMARY KEY,
    time BIGINT NOT NULL,
    caller TEXT,
    host TEXT,
    verdict TEXT,
    body TEXT NOT NULL,
    hash TEXT NOT NULL
);

CREATE TABLE approvals (
    id TEXT PRIMARY KEY,
    fingerprint TEXT NOT NULL,
    caller TEXT NOT NULL,
    state TEXT NOT NULL,
    created BIGINT NOT NULL,
    expires BIGINT NOT NULL,
    request TEXT NOT NULL,
    -- What the approver is shown beyond the request. It can hold a caller's input, so it is erased once spent.
    evidence TEXT,
    decided_by TEXT,
    note TEXT
);
CREATE INDEX approvals_by_fingerprint ON approvals (fingerprint, expires);
CREATE INDEX approvals_by_state ON approvals (state, expires);

CREATE TABLE authenticators (
    person TEXT PRIMARY KEY,
    sealed_secret TEXT NOT NULL,
    last_step BIGINT NOT NULL,
    failures BIGINT NOT NULL,
    locked_until BIGINT NOT NULL
);

CREATE TABLE join_tokens (
    digest TEXT PRIMARY KEY,
    host TEXT NOT NULL UNIQUE,
    expires BIGINT NOT NULL
);

CREATE TABLE agents (
    host TEXT PRIMARY KEY,
    key TEXT NOT NULL UNIQUE
);
