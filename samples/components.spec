# Connected components, whichever way the edges point. Each vertex is labelled with the least vertex of its component.
kernel components(A: bool[N, N] csr) -> (label: i64[N]) {
  label[i] = i                            # a forest, in which every vertex points at its root
  hooked = true
  repeat N + 1 while hooked {
    lowest[i] = min(min(j: label[j] where A[i, j]), min(j: label[j] where A[j, i]))
    parent[r] = min(label[r], min(i: lowest[i] where label[i] == r))    # a root hooks onto the least one beside its tree
    hooked = any(i: parent[i] != label[i])
    label[i] = parent[parent[i]]
    repeat 64 while any(i: label[label[i]] != label[i]) {               # pointer jumping halves every path
      label[i] = label[label[i]]
    }
  }
}
