//! Work that tries to end its own transaction, and SQL that only looks as if it did.

use dlock_core::LockError;
use dlock_tests::database::Engine;

use super::support::*;

on_each_database! {
    the_work_cannot_part_itself_from_its_record
    the_same_words_elsewhere_end_nothing
}

async fn the_work_cannot_part_itself_from_its_record<DB: Db>(shop: Shop<DB>) {
    let on_both = [
        "COMMIT",
        "rollback;",
        "End Transaction",
        "\n -- it's done\r\n /* é */ commit",
        "ROLLBACK; INSERT INTO orders VALUES (2)",
        "SELECT 'it''s', 1 AS \"it's\";;COMMIT",
        "SELECT CASE WHEN true THEN 1 END; END",
        "CREATE TABLE shifts (begin bigint); COMMIT",
        "\u{a0}COMMIT\u{a0}",
        " \x0bCOMMIT",
        "SAVEPOINT mine; ROLLBACK TO mine",
    ];
    let on_this: &[_] = match DB::ENGINE {
        Engine::Postgres => &[
            "ABORT",
            "-- a note\rCOMMIT",
            "CREATE TABLE shifts AS SELECT 1 AS begin WITH NO DATA; COMMIT",
            "SELECT E'a'\n'\\''; COMMIT",
            "COMMIT AND CHAIN",
            "PREPARE /**/ TRANSACTION 'later'",
            "/* /* */ ' */ COMMIT",
            r"SELECT E'''\'', '\', $a$ ' $$ $a$, 1 AS a$b$, ARRAY[']']; COMMIT",
            "CREATE PROCEDURE nothing() BEGIN ATOMIC END; END",
        ],
        Engine::Sqlite => &[
            "\u{feff}COMMIT",
            "/* /* */ COMMIT",
            "CREATE TABLE shifts (begin replace); COMMIT",
            "SELECT 1 AS [it's]; COMMIT",
            "SELECT 1 AS `it's`; COMMIT",
            "CREATE TRIGGER noting AFTER DELETE ON orders BEGIN SELECT 1; END; END",
        ],
    };
    for &sql in on_both.iter().chain(on_this) {
        for run in [DB::run, DB::run_script] {
            let work = shop.records.once("jobs", "k", async |tx| {
                place(tx.clone()).await?;
                let refusal = run(&mut tx.recoverable(), sql).await;
                _ = place(tx).await;
                assert_eq!(shop.committed().await, (0, 0), "{sql}");
                assert_names(refusal, "config", "only dlock may end");
                Ok::<_, LockError>(())
            });
            assert_names(work.await, "store", "only dlock may end");
            assert_eq!(shop.committed().await, (0, 0), "{sql}");
        }
    }
}

async fn the_same_words_elsewhere_end_nothing<DB: Db>(shop: Shop<DB>) {
    let on_both = [
        "SELECT ';COMMIT', 'it''s;END', 1 AS \";rollback\" -- ;END",
        "SELECT CASE WHEN true THEN 1\nEND /* ;COMMIT */;",
        "",
    ];
    let on_this: &[_] = match DB::ENGINE {
        Engine::Postgres => &[
            "DO $$ BEGIN PERFORM 1; END $$",
            r"SELECT e'\';END', $é$;END$é$ /* /* */ ;END */",
            "PREPARE mine AS SELECT 1; DEALLOCATE mine",
            "CREATE FUNCTION one() RETURNS int BEGIN ATOMIC SELECT CASE WHEN true THEN 1 END; END",
        ],
        Engine::Sqlite => &[
            "EXPLAIN CREATE TEMP TRIGGER other AFTER DELETE ON orders BEGIN VALUES (1); END",
            "SELECT 1 AS [;END], 2 AS `;END`",
            "CREATE TRIGGER noting AFTER DELETE ON orders BEGIN SELECT CASE WHEN true THEN 1 END; END",
        ],
    };
    let work = shop.records.once("jobs", "k", async |mut tx| {
        for sql in on_both.iter().chain(on_this) {
            DB::run_script(&mut tx, sql).await?;
        }
        place(tx).await
    });
    assert_eq!((work.await, shop.committed().await), (Ok(Some(())), (1, 1)));
}
