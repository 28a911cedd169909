"""Tensors over gRPC and plain TCP. Workers import it, and then need grpcio and protobuf."""
