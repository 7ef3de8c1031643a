//! Copying the whole store out, and back in.

use std::path::Path;

use jiff::Timestamp;
use rusqlite::{Connection, TransactionBehavior};

use super::{StoreError, database};

/// What is enrolled. All else stays as it is in a store that is restored into: the record of what has happened, and
/// whatever was used up, taken back or stopped.
const ENROLMENTS: [&str; 5] = ["agents", "authenticators", "clients", "passkeys", "subscriptions"];

/// Whatever gives a right once or for a while. In a copy, it may have been used up or taken back since.
const SPENT: &str = "
    UPDATE approvals SET expires = 0 WHERE state IN ('pending', 'approved');
    DELETE FROM grants; DELETE FROM invitations; DELETE FROM join_tokens; DELETE FROM passes;";

/// The length of a TOTP step.
const STEP_SECONDS: i64 = 30;

/// Writes the database as it is at one moment, while others go on using it.
pub fn copy_out(database: &Path, to: &Path) -> Result<(), StoreError> {
    database::create_private(to)?;
    database::open(database)?.execute("VACUUM INTO ?1", [to.to_string_lossy()])?;
    Ok(())
}

/// Makes a copy fit to be served from.
pub fn revive(copy: &Path) -> Result<(), StoreError> {
    let connection = database::open(copy)?;
    connection.execute_batch(SPENT)?;
    spend_past_codes(&connection)
}

/// Puts a copy's people, clients and agents back into a database that may be in use.
pub fn merge_in(copy: &Path, database: &Path) -> Result<(), StoreError> {
    let mut connection = database::open(database)?;
    connection.execute("ATTACH ?1 AS copy", [copy.to_string_lossy()])?;
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    for table in ENROLMENTS {
        transaction
            .execute_batch(&format!("DELETE FROM main.{table}; INSERT INTO main.{table} SELECT * FROM copy.{table}"))?;
    }
    transaction.execute("UPDATE main.revision SET latest = latest + 1", [])?;
    spend_past_codes(&transaction)?;
    Ok(transaction.commit()?)
}

fn spend_past_codes(connection: &Connection) -> Result<(), StoreError> {
    let step = Timestamp::now().as_second() / STEP_SECONDS;
    connection.execute("UPDATE main.authenticators SET last_step = ?1 WHERE last_step < ?1", [step])?;
    Ok(())
}
