from random import Random


class RandomGenerator(Random):
    def draw_boolean(self, probability):
        return self.random() < probability

    def choose_one(self, *choices):
        return self.choice(choices)

    def choose_subset(self, choices, max_count=2):
        return self.sample(list(choices), self.randint(1, min(max_count, len(choices))))

    def generate_list(self, generate_item, max_count=2):
        return [generate_item() for _ in range(self.randint(1, max_count))]

    def sample_fields(self, probability, **fields):
        """Return a dict that includes each of `fields` with `probability`."""
        return {name: value for name, value in fields.items() if self.draw_boolean(probability)}
