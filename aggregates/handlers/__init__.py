"""How each event changes the state. Policy is in `scheduling`, so changing it cannot alter a replay."""
