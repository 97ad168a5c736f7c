// vitest's reporters call these, and Node 20 has neither: a failing test would end in a TypeError and show no diff.
// Only the process that reports loads this file, so the library is still tested on Node 20 as it is.

const groupBy = <A, K>(items: Iterable<A>, keyOf: (item: A, index: number) => K): Map<K, Array<A>> => {
  const groups = new Map<K, Array<A>>()
  Array.from(items).forEach((item, index) => {
    const key = keyOf(item, index)
    groups.set(key, [...(groups.get(key) ?? []), item])
  })
  return groups
}

if (!("groupBy" in Map)) {
  Object.assign(Map, { groupBy })
  Object.assign(Object, { groupBy: (...args: Parameters<typeof groupBy>) => Object.fromEntries(groupBy(...args)) })
}
