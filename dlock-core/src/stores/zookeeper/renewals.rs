//! Renewals in rounds: one write proves the session to the quorum, and batched reads find the nodes.

use futures_util::future::try_join_all;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use zookeeper_client::{Client, MultiReadResult};

use super::{
    errors::{applied, failure},
    node_data::NodeData,
    session::Node,
};
use crate::LockError;

/// Keeps a request under the server's limit of 1 MiB, even with the longest paths.
const NODES_PER_READ: usize = 64;

const ANY_VERSION: i32 = -1;

/// The record and version of a node that is still there.
type NodeState = Option<(NodeData, i32)>;
type Reply = oneshot::Sender<Result<NodeState, LockError>>;

#[derive(Default)]
pub(super) struct Renewals {
    pending: Mutex<Vec<(Node, Reply)>>,
    /// Whoever has it runs a round for all that are pending.
    turn: tokio::sync::Mutex<()>,
}

impl Renewals {
    /// Proves that the session lives, and reads the node, as of some time after this call.
    pub(super) async fn check(&self, client: &Client, node: Node) -> Result<NodeState, LockError> {
        let (reply, mut answer) = oneshot::channel();
        self.pending.lock().push((node, reply));
        let answer = tokio::select! {
            biased;
            answer = &mut answer => answer,
            _turn = self.turn.lock() => {
                let pending = std::mem::take(&mut *self.pending.lock());
                let (nodes, replies): (Vec<_>, Vec<_>) = pending.into_iter().unzip();
                let held = Box::pin(round(client, &nodes)).await;
                for (index, reply) in replies.into_iter().enumerate() {
                    _ = reply.send(held.as_ref().map(|held| held.get(index).cloned().flatten()).map_err(Clone::clone));
                }
                answer.await
            }
        };
        answer.unwrap_or_else(|_| Err(LockError::no_answer()))
    }
}

async fn round(client: &Client, nodes: &[Node]) -> Result<Vec<NodeState>, LockError> {
    let Some(first) = nodes.first() else { return Ok(Vec::new()) };
    // A follower that is cut off from the leader still answers reads. A check needs the quorum, pass or fail.
    let mut proof = client.new_multi_writer();
    proof.add_check_version(&first.path, ANY_VERSION).map_err(failure)?;
    let proof = proof.commit();
    let reads: Vec<_> = nodes.chunks(NODES_PER_READ).map(|nodes| read(client, nodes)).collect();
    let held = try_join_all(reads).await?.concat();
    applied(proof.await).map(|_| held)
}

async fn read(client: &Client, nodes: &[Node]) -> Result<Vec<NodeState>, LockError> {
    let mut reader = client.new_multi_reader();
    nodes.iter().try_for_each(|node| reader.add_get_data(&node.path)).map_err(failure)?;
    let state = |(node, result): (&Node, _)| match result {
        MultiReadResult::Data { data, stat } if stat.czxid == node.created => {
            Some((NodeData::parse(&data)?, stat.version))
        }
        _ => None,
    };
    Ok(nodes.iter().zip(reader.commit().await.map_err(failure)?).map(state).collect())
}
