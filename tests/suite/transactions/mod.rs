//! Records and fences in the handler's own transaction.

mod outages;
mod postgres_only;
mod sqlite_only;
mod support;

/// Makes a test on each database of each case, which is an async function of a `Shop`.
macro_rules! on_each_database {
    ($($case:ident)+) => {
        on_each_database!(@ on_postgres, Postgres, $($case)+);
        on_each_database!(@ on_sqlite, Sqlite, $($case)+);
    };
    (@ $module:ident, $db:ident, $($case:ident)+) => {
        mod $module {
            $(
                #[tokio::test]
                async fn $case() {
                    super::$case(super::Shop::<sqlx::$db>::open().await).await;
                }
            )+
        }
    };
}

mod endings;
mod fencing;
mod jobs;
mod loans;
mod replies;
mod tables;
