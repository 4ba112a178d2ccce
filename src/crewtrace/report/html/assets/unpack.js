// Reads what packing.py wrote. Equal values are one object.
function unpack(table) {
  const values = [];
  for (const item of table) {
    if (!Array.isArray(item)) {
      values.push(item);
      continue;
    }
    const members = item.slice(1).map((place) => values[place]);
    const record = item[0] < 0 ? members : {};
    values[item[0]]?.forEach((field, n) => (record[field] = members[n]));
    values.push(record);
  }
  return values.at(-1);
}

