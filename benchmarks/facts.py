"""Made-up facts to plant in a text, written by a language model before any were run.

Each has a question in much the same words, one in other words, and what a right answer must hold.
"""

FACTS = [
    (
        "The lighthouse at Karsk Point was painted orange in 1931.",
        "In which year was the lighthouse at Karsk Point painted orange?",
        "When did Karsk's beacon tower get its colour?",
        "1931",
    ),
    (
        "Marta Ilves keeps the spare key to the workshop under a copper watering can.",
        "Where does Marta Ilves keep the spare key to the workshop?",
        "How can I get into the workshop if I am locked out?",
        "watering can",
    ),
    (
        "The night ferry to the island leaves from pier 14.",
        "Which pier does the night ferry leave from?",
        "Where do I board the late boat to the island?",
        "14",
    ),
    (
        "The school choir is conducted by a retired dentist named Osvaldo.",
        "Who conducts the school choir?",
        "Who leads the singers at the school?",
        "Osvaldo",
    ),
    (
        "The secret ingredient in the bakery's plum cake is cardamom.",
        "What is the secret ingredient in the plum cake?",
        "Which spice makes the plum dessert special?",
        "cardamom",
    ),
    (
        "The backup server is restarted every Thursday at dawn.",
        "On which day is the backup server restarted?",
        "When do we reboot the backup machine?",
        "Thursday",
    ),
    (
        "A tortoise called Admiral lives in the courtyard of the town library.",
        "What is the tortoise in the library's courtyard called?",
        "What name does the library's pet have?",
        "Admiral",
    ),
    (
        "The bridge over the river Ulna can carry at most 38 tonnes.",
        "How many tonnes can the bridge over the Ulna carry?",
        "What is the weight limit for crossing the Ulna?",
        "38",
    ),
    (
        "Employees who cycle to work receive a voucher worth 65 euros each spring.",
        "How much is the voucher for employees who cycle to work worth?",
        "What do staff get for cycling in?",
        "65",
    ),
    (
        "The oldest tree in the park is a walnut, planted by a sailor.",
        "What kind of tree is the oldest in the park?",
        "Which tree has stood in the park the longest?",
        "walnut",
    ),
    (
        "Error code 7731 means that the printer's fuser has overheated.",
        "What does error code 7731 mean?",
        "My printer shows 7731. What is wrong?",
        "overheat",
    ),
    (
        "The chess club meets in the basement of the fire station.",
        "Where does the chess club meet?",
        "Where do the chess players gather?",
        "fire station",
    ),
    (
        "Professor Anand's expedition discovered a blind fish in Lake Tovel.",
        "What did Professor Anand's expedition discover?",
        "Which animal did Anand find?",
        "fish",
    ),
    (
        "The warranty on the garden pump lasts for 42 months.",
        "How long does the warranty on the garden pump last?",
        "For how long is the pump guaranteed?",
        "42",
    ),
    (
        "The password for the guest network is written on the back of the piano.",
        "Where is the password for the guest network written?",
        "How do guests find the wifi password?",
        "piano",
    ),
    (
        "Tom's brother sold his red bike to a man from Lisbon.",
        "Where was the man from who bought the red bike of Tom's brother?",
        "Who has the red bicycle that Tom's brother used to own?",
        "Lisbon",
    ),
    (
        "The winner of last year's pumpkin contest was a nurse, Greta Holm.",
        "Who won last year's pumpkin contest?",
        "Who took first prize for her pumpkin?",
        "Greta",
    ),
    (
        "The museum stays closed during the whole of February.",
        "In which month is the museum closed?",
        "When is the museum shut?",
        "February",
    ),
    (
        "The function that parses invoices was written by an intern in Tallinn.",
        "Who wrote the function that parses invoices?",
        "Who is the author of the invoice parser?",
        "intern",
    ),
    (
        "The farmer's youngest daughter plays the bassoon.",
        "What does the farmer's youngest daughter play?",
        "Which instrument has the farmer's little girl learned?",
        "bassoon",
    ),
]
