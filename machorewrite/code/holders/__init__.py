"""Everything but instructions that holds an address. Each can list its references and apply a map."""
