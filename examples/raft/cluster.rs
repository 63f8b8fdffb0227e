//! Three nodes in one process.

use crate::Error;
use crate::driver::TICK;
use crate::network::Network;
use crate::node::Node;
use crate::progress::Proposal;

pub(crate) struct Cluster {
    pub(crate) network: Network,
    pub(crate) nodes: Vec<Node>,
}

impl Cluster {
    pub(crate) fn start() -> Result<Cluster, Error> {
        let (ids, network) = ([1, 2, 3], Network::default());
        let nodes = ids.iter().map(|&id| Node::start(id, &ids, &network));
        Ok(Cluster { nodes: nodes.collect::<Result<_, _>>()?, network })
    }

    /// Offers `item` to each node in turn, until one that takes itself for the leader accepts.
    pub(crate) async fn propose(&self, item: &str) -> (&Node, Proposal) {
        loop {
            for node in &self.nodes {
                if let Ok(proposal) = node.propose(item).await {
                    return (node, proposal);
                }
            }
            tokio::time::sleep(TICK).await;
        }
    }
}
