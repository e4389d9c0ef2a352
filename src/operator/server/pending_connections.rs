//! Limits the number of connections that are waiting for authentication or for a request permit. At the limit, each new
//! connection cancels the oldest connection of the IP address that has the most connections.

use std::{
    collections::{BTreeMap, HashMap},
    net::IpAddr,
    sync::Arc,
};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

const MAX_PENDING_CONNECTIONS: usize = 1024;

#[derive(Default)]
pub struct PendingConnections {
    table: Mutex<ConnectionTable>,
}

#[derive(Default)]
struct ConnectionTable {
    last_connection_id: u64,
    /// Each inner map is keyed by connection ID, so its first entry is the oldest connection.
    connections_by_address: HashMap<IpAddr, BTreeMap<u64, CancellationToken>>,
}

/// Counts a connection as pending until the slot is dropped.
pub struct ConnectionSlot {
    pending_connections: Arc<PendingConnections>,
    peer_address: IpAddr,
    connection_id: u64,
    /// Cancelled when the connection must close to keep the total within the limit.
    pub cancellation_token: CancellationToken,
}

impl PendingConnections {
    pub fn register_connection(self: &Arc<Self>, peer_address: IpAddr) -> ConnectionSlot {
        let mut table = self.table.lock();
        if table.count_connections() >= MAX_PENDING_CONNECTIONS {
            table.cancel_oldest_of_busiest_address();
        }

        table.last_connection_id += 1;
        let connection_id = table.last_connection_id;
        let cancellation_token = CancellationToken::new();
        table.connections_by_address.entry(peer_address).or_default().insert(connection_id, cancellation_token.clone());

        ConnectionSlot { pending_connections: self.clone(), peer_address, connection_id, cancellation_token }
    }
}

impl ConnectionTable {
    fn count_connections(&self) -> usize {
        self.connections_by_address.values().map(BTreeMap::len).sum()
    }

    fn cancel_oldest_of_busiest_address(&mut self) {
        let connections = self.connections_by_address.values_mut().max_by_key(|connections| connections.len());
        if let Some((_, cancellation_token)) = connections.and_then(BTreeMap::pop_first) {
            cancellation_token.cancel();
        }
    }
}

impl Drop for ConnectionSlot {
    fn drop(&mut self) {
        let mut table = self.pending_connections.table.lock();
        let Some(connections) = table.connections_by_address.get_mut(&self.peer_address) else { return };

        connections.remove(&self.connection_id);
        if connections.is_empty() {
            table.connections_by_address.remove(&self.peer_address);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn register_connections(pending: &Arc<PendingConnections>, address: [u8; 4], count: usize) -> Vec<ConnectionSlot> {
        (0..count).map(|_| pending.register_connection(address.into())).collect()
    }

    fn count_open_connections(slots: &[ConnectionSlot]) -> usize {
        slots.iter().filter(|slot| !slot.cancellation_token.is_cancelled()).count()
    }

    #[test]
    fn connection_limit_closes_only_connections_of_busiest_address() {
        let pending = Arc::new(PendingConnections::default());
        let idle_client_slots = register_connections(&pending, [192, 0, 2, 1], 1);
        let busy_client_slots = register_connections(&pending, [192, 0, 2, 2], 3 * MAX_PENDING_CONNECTIONS);

        assert_eq!(count_open_connections(&idle_client_slots), 1);
        assert_eq!(count_open_connections(&busy_client_slots), MAX_PENDING_CONNECTIONS - 1);
    }

    #[test]
    fn connection_limit_closes_oldest_connection_first() {
        let slots = register_connections(&Arc::default(), [192, 0, 2, 1], MAX_PENDING_CONNECTIONS + 1);

        assert!(slots[0].cancellation_token.is_cancelled());
        assert_eq!(count_open_connections(&slots), MAX_PENDING_CONNECTIONS);
    }

    #[test]
    fn dropping_all_slots_empties_table() {
        let pending = Arc::new(PendingConnections::default());
        drop(register_connections(&pending, [192, 0, 2, 1], MAX_PENDING_CONNECTIONS + 1));

        assert!(pending.table.lock().connections_by_address.is_empty());
    }
}
