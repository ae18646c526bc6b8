//! Locks all over a cluster, while its slots move.

use dlock_core::records::{Claimed, RecordState, Records};
use dlock_tests::redis::{Cluster, deployment::builder};

use super::{LEASE, assert_busy};

async fn locks_survive_resharding(strategy: &str) {
    let (cluster, lease) = (Cluster::start().await, LEASE * 5);
    let connect =
        async || builder(cluster.url(), lease).option("strategy", strategy).connect().await.unwrap();
    let (locker, other) = (connect().await, connect().await);
    let forms = ["plain-#", "{#}", "a{}{#}", "{#", "}#{", "{{#}}", "{moved}#"];
    let names = (0..20).flat_map(|number| forms.map(|form| form.replace('#', &number.to_string())));
    let guard = locker.lock_all(names).await.unwrap();
    for node in &cluster.nodes {
        assert!(node.keys().await.iter().any(|key| key.starts_with("lock:plain")), "a node has no locks");
    }
    let reader =
        if strategy == "queue" { Some(locker.lock_shared("{moved}shared").await.unwrap()) } else { None };
    let waiter = tokio::spawn(other.lock("{moved}0").into_future());

    let (slot, from) = (cluster.slot_of("moved").await, cluster.primary_of("moved").await);
    let mut keys_moved = 0;
    let midway = async || {
        keys_moved += 1;
        if keys_moved == 10 {
            // Long enough for renewals to meet a slot that is half on each node.
            assert_busy(other.lock("plain-0").wait(lease / 3).await);
        }
        assert!(!waiter.is_finished(), "a second holder");
    };
    cluster.move_slot(slot, from, (from + 1) % 3, midway).await;

    assert_busy(other.lock("{moved}1").wait(lease).await);
    assert!(reader.is_none_or(|reader| !reader.is_lost()));
    let token = guard.token_of("{moved}0").unwrap();
    guard.release().await.unwrap();
    assert!(waiter.await.unwrap().unwrap().token() > token);
}

#[tokio::test]
async fn queue() {
    locks_survive_resharding("queue").await;
}

#[tokio::test]
async fn poll() {
    locks_survive_resharding("poll").await;
}

#[tokio::test]
async fn timestamp() {
    locks_survive_resharding("timestamp").await;
}

#[tokio::test]
async fn a_claim_is_completed_while_its_slot_moves() {
    let cluster = Cluster::start().await;
    let locker = builder(cluster.url(), LEASE * 5).prefix("").connect().await.unwrap();
    let records = Records::new(&locker).unwrap();
    let Claimed::New(claim) = records.claim([0; 32], [2; 32]).await.unwrap() else { panic!("a new key") };
    let slot_of =
        redis::cmd("CLUSTER").arg("KEYSLOT").arg([&b"\xFFrecord:"[..], &[b'0'; 64]].concat()).take();
    let slot: u16 = slot_of.query_async(&mut cluster.nodes[0].connect().await.unwrap()).await.unwrap();
    let from = usize::from(slot / 5461).min(2);
    assert_eq!(cluster.nodes[from].run::<usize>(&format!("CLUSTER COUNTKEYSINSLOT {slot}")).await, 1);
    let mut claim = Some(claim);
    let midway = async || {
        if let Some(claim) = claim.take() {
            claim.complete("paid".into()).await;
            let left: usize = cluster.nodes[from].run(&format!("CLUSTER COUNTKEYSINSLOT {slot}")).await;
            assert_eq!(left, 1, "the record was deleted on the way, so a retry could have run");
        }
        assert_eq!(records.get(&[0; 32]).await.unwrap().unwrap().state, RecordState::Done("paid".into()));
    };
    cluster.move_slot(slot, from, (from + 1) % 3, midway).await;
}
