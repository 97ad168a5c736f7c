// The encoders that make new bytes each time and keep no hold on them, so that their bodies need no copy.
const encoders = new WeakSet<object>()

export const fresh = <Encode extends object>(encode: Encode): Encode => {
  encoders.add(encode)
  return encode
}

export const isFresh = (encode: object): boolean => encoders.has(encode)
