"""Host Execution Traces, and the linked traces made from them."""
