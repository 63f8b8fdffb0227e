//! Connections and transactions of sqlx.
//!
//! Each version's module says how that version differs, and compiles `adapter.rs` for its types.

#![allow(clippy::duplicate_mod, reason = "the two versions have the same API in distinct types")]

#[cfg(feature = "sqlx-0_8")]
#[path = "."]
mod v0_8 {
    mod adapter;

    use ::sqlx::{self, TransactionManager};

    fn query(sql: &str) -> &str {
        sql
    }
}

#[cfg(feature = "sqlx-0_9")]
#[path = "."]
mod v0_9 {
    mod adapter;

    use sqlx::{AssertSqlSafe, SqlSafeStr, SqlStr};
    use sqlx_0_9 as sqlx;
    use sqlx_core_0_9::transaction::TransactionManager;

    /// Our statements hold no text of the user's.
    fn query(sql: &str) -> SqlStr {
        AssertSqlSafe(sql).into_sql_str()
    }
}
